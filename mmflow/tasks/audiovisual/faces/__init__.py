"""Drawing an average face for a voice."""
