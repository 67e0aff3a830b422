"""The installed package, as projects outside the checkout use it."""
