from nova_nested.agent.cli.main import main

main()
