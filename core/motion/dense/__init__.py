"""Dense displacement fields: their algebra, their estimation and recovery through them."""
