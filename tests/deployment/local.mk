# Checks of the ways in which tensord is shipped. docs/deployment.md says what each needs.

.PHONY: check-deployment check-footprint check-install check-image check-bare-root
deployment_tests = tests/deployment

check-deployment: all
	$(srcdir)/scripts/python-env $(srcdir)/$(deployment_tests)/requirements.txt
	$(run_pytest) $(deployment_tests)/test_manifests.py $(deployment_tests)/test_haproxy.py \
		$(deployment_tests)/test_systemd.py

check-footprint: all
	$(run_pytest) -s $(deployment_tests)/test_footprint.py

check-install: all dist
	$(run_pytest) $(deployment_tests)/test_install.py

check-image: bare-root
	$(run_pytest) -s $(deployment_tests)/test_image.py

check-bare-root: bare-root
	$(run_pytest) -s $(deployment_tests)/test_bare_root.py

# A minimal Debian that finds and trusts its package mirrors as this machine does.
bare-root:
	rm -rf $@.partial
	debootstrap --variant=minbase bookworm $@.partial $(DEBIAN_MIRROR) >/dev/null
	cp /etc/hosts $@.partial/etc
	cp -R --parents /usr/local/share/ca-certificates $@.partial
	mv $@.partial $@

clean_folders += bare-root bare-root.partial
EXTRA_DIST += tests/deployment docker .dockerignore
