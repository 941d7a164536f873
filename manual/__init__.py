"""What builds the manual: the generator of its reference pages, and the hooks of its site."""
