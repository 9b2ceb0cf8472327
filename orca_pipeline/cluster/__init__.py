"""What the machines of a cluster share: a bucket, and locks in the database. Its libraries are an extra."""
