"""Other formats than ISMRMRD, each read into the same header and readouts."""
