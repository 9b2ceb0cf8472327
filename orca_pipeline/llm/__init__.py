"""Language models: which one a stage uses, how it is asked, and the replies that are kept."""
