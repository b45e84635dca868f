import sys

from autoosd.hub.main import main

sys.exit(main())
