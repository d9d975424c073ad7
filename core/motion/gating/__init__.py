"""Gating of continuous scans by breathing or heartbeat, and motion that follows the gating signal."""
