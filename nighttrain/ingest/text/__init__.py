"""Text for a language model: its files, their documents, and the rows of tokens that those are packed into."""
