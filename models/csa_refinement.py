def refined(a, b, f):
    return f
