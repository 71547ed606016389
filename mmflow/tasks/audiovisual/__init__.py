"""Models that learn from ordinary video with sound, without labels."""
