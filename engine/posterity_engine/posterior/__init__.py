"""What a fit returns, and the summaries and predictions computed from it."""
