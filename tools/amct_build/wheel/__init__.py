"""Turn built files into a wheel: choose them, audit them, describe them and pack them."""
