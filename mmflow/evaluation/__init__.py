"""Who is trained on, who is tested on, and how sure a score is."""
