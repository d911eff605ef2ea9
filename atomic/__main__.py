from atomic.cli import main

main()
