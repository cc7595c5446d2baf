"""One module for each method: check the arguments, list the fits, label the result."""
