from mdm.cli import main

raise SystemExit(main())
