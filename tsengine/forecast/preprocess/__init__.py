"""From a panel to model inputs: context windows, features, outliers and transforms."""
