"""What a record says: its verdict, its runs and their figures. `erase` is here too."""
