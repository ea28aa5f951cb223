"""The ranking methods, as they serve. `toolmask.training` fits them."""
