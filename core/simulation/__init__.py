"""Objects, motion and the MR signal that they give."""
