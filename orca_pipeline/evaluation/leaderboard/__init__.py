"""The leaderboard: submissions made from Harbor jobs, checked and graded again, and ranked on a page."""
