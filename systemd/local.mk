systemdunitdir = $(prefix)/lib/systemd/system

# Written as it is installed, so that it follows a prefix given to `make install`.
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(systemdunitdir)"
	sed 's|@bindir[@]|$(bindir)|' $(srcdir)/systemd/tensord.service.in \
		>"$(DESTDIR)$(systemdunitdir)/tensord.service"
	chmod 644 "$(DESTDIR)$(systemdunitdir)/tensord.service"

uninstall-local:
	rm -f "$(DESTDIR)$(systemdunitdir)/tensord.service"

EXTRA_DIST += systemd/tensord.service.in
