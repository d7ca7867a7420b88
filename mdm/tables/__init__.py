"""Reading a user's file: from its bytes to rows of named fields, and from those to problems."""
