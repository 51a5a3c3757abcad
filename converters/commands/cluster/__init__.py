"""What `--engine ray` needs: a connection to Ray, and one export's files shared among its tasks."""
