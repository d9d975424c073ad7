"""The motion of a head in three dimensions, found from all slices of a stack."""
