"""What all models share: their base class, how one is chosen and checked, and the classifiers."""
