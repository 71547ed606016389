"""What CLEVR defines: its programs, its scenes, and how the one is executed on the other."""
