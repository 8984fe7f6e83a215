"""One reader for each kind of file. A bad record becomes a failed note; a bad file is an error."""
