"""Importing annotated notes into the node's store."""
