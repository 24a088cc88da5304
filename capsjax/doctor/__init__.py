"""What `capsjax doctor` says about a machine, and the checks that it runs there."""
