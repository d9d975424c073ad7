"""The two ends of a stream: files, the wire and export formats."""
