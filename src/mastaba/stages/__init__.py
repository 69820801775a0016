"""The frozen pieces that fitted models are made of."""
