"""Published networks, from timm and the Hugging Face hub, for features and encoders to share."""
