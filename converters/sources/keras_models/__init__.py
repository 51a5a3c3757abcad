"""What holds for a Keras model in any format: its config, its layer classes, and how it names moving averages."""
