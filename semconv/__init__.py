"""The span contract: attribute names, the 12 span types and the records that carry them."""
