"""One search loop for every decoder: step, constrain, select, reorder."""
