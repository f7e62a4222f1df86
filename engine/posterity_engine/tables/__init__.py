"""Reading users' data into Arrow tables, and checked columns out of them."""
