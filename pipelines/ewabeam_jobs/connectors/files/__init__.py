"""Files as a source, and folders of parts as a sink."""
