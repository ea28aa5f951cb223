"""Each API that toolmask speaks. Nothing outside this package knows a wire format."""
