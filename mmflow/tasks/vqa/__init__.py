"""Visual question answering: attention models, module networks and symbolic reasoning."""
