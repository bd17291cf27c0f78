"""Tables of logged decisions: CSV, Parquet, Arrow and data frames. pyarrow loads on first use."""
