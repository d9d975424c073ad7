"""The header and the records of the ISMRMRD format."""
