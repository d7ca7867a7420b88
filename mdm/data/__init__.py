"""Problems, generated or from files, on their way to becoming batches."""
