"""One module per format, each with a `FORMAT`. `reading.FORMATS` lists them."""
