"""The three verdicts, for motion and planning alike. Only what was evaluated can pass."""

PASSED, FAILED, NOT_JUDGED = "passed", "failed", "not judged"
