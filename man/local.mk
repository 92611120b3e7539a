# The page is made from the program's own --help, which a cross build cannot run.
if !CROSS_COMPILING
man1_MANS = man/tensord.1
endif

man/tensord.1: tensord$(EXEEXT) $(srcdir)/man/make-page $(srcdir)/man/tensord.1.in
	$(AM_V_GEN)$(MKDIR_P) man && \
		$(srcdir)/man/make-page ./tensord$(EXEEXT) $(srcdir)/man/tensord.1.in >$@.partial && \
		mv $@.partial $@

CLEANFILES += man/tensord.1
EXTRA_DIST += man/make-page man/tensord.1.in
