"""Loading, checking and running chains of gadgets."""
