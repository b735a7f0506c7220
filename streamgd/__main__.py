from streamgd.cli import main

main()
