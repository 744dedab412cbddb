"""lit's shell tests, which are skipped if they fail for lack of a tool."""
import re
from typing import Any

import lit.formats
import lit.Test

# What a shell or a compiler says about a program or a system header that is not installed.
MISSING_TOOL = re.compile(
    r"^.*(: command not found|: exec: \S+: not found"
    r"|fatal error: (\S+\.h: No such file or directory|'\S+\.h' file not found))$", re.MULTILINE)


class ShTest(lit.formats.ShTest):  # type: ignore[misc]
    """Skips a test that failed for lack of a tool. CI accepts no such skip."""

    def execute(self, test: Any, lit_config: Any) -> Any:
        result = super().execute(test, lit_config)
        missing = MISSING_TOOL.search(result.output) if result.code == lit.Test.FAIL else None
        return lit.Test.Result(lit.Test.UNSUPPORTED, missing[0]) if missing else result
