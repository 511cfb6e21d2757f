from retilt.cli import main

main()
