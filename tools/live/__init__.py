"""Machinery shared by the commands that speak MRD over sockets."""
