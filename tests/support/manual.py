"""For tests that compare the manual's examples with real replies."""

import json
import re
from typing import Any


def without_times(text: str) -> Any:
    return json.loads(re.sub(r'(_ms": ?)[\d.]+', r"\g<1>0", text))
