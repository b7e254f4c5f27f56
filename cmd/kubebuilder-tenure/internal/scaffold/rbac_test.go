package scaffold

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestRolesJoinTheKustomization(t *testing.T) {
	const entry = "# Tenure's election.\n- tenure_peering_role.yaml\n"
	for before, after := range map[string]string{
		"resources:\n# why\n- a.yaml":               "resources:\n" + entry + "# why\n- a.yaml",
		"kind: K\nresources: # all\n\n  - a.yaml\n": "kind: K\nresources: # all\n  # Tenure's election.\n  - tenure_peering_role.yaml\n\n  - a.yaml\n",
		"resources:\n#- tenure_peering_role.yaml\n": "resources:\n#- tenure_peering_role.yaml\n",
	} {
		f := newFixture(t)
		f.files[kustomizationPath] = before
		f.apply(Features{Peering: true})
		f.Expect(f.files[kustomizationPath]).To(Equal(after))
	}
}

func TestATimerGetsARoleForItsCheckpointUnlessTheElectionHasOne(t *testing.T) {
	f := newFixture(t)
	f.Expect(f.apply(Features{Timers: everything.Timers}).Files).To(HaveKeyWithValue(rbacDir+timersRole.file, ContainSubstring("leases")))
	f = newFixture(t)
	f.apply(Features{Peering: true})
	f.Expect(f.apply(Features{Timers: everything.Timers}).Files).NotTo(HaveKey(rbacDir + timersRole.file))
}

func TestAKustomizationOfAnotherShapeIsLeftToTheUser(t *testing.T) {
	f := newFixture(t)
	f.files[kustomizationPath] = "resources: [a.yaml]\n"
	result := f.apply(Features{Peering: true})
	f.Expect(result.Files).NotTo(HaveKey(kustomizationPath))
	f.Expect(result.Notes).To(ContainElement(ContainSubstring("Add tenure_peering_role.yaml to your manifests")))
}

func TestRolesAreBoundToTheProjectsServiceAccount(t *testing.T) {
	f := newFixture(t)
	f.files[rbacDir+"service_account.yaml"] = "metadata:\n  labels:\n    app.kubernetes.io/name: shop\n  name: \"robot\"\n"
	f.apply(everything)
	for _, r := range []role{peeringRole, namespacesRole} {
		f.Expect(f.files[rbacDir+r.file]).To(ContainSubstring("kind: ServiceAccount\n  name: robot\n"))
	}
}

func TestANamespacedProjectMustAskForTheClusterRole(t *testing.T) {
	f := newFixture(t)
	f.project.Namespaced = true
	f.Expect(f.apply(Features{Namespaces: true}).Notes).To(ContainElement(ContainSubstring("uncomment tenure_namespaces_role.yaml")))
	f.Expect(f.files[kustomizationPath]).To(ContainSubstring("\n#- tenure_namespaces_role.yaml\n"))
}

func TestNamesInTheRolesAreCheckedAndQuoted(t *testing.T) {
	const account = rbacDir + "service_account.yaml"
	f := newFixture(t)
	f.project.Name = "My shop: one"
	f.Expect(f.try(everything)).Error().To(MatchError(ContainSubstring("the projectName in PROJECT")))

	f.project.Name, f.files[account] = "2048", "metadata: {name: My robot}"
	f.Expect(f.try(everything)).Error().To(MatchError(ContainSubstring("the metadata.name in " + account)))

	f.files[account] = "# nothing\n"
	f.Expect(f.try(everything)).To(HaveField("Notes", ContainElement(ContainSubstring("names no ServiceAccount"))))

	f.files[account] = `metadata: {name: "no"}`
	f.Expect(f.apply(everything).Files[rbacDir+peeringRole.file]).To(And(ContainSubstring(`name: "2048"`), ContainSubstring(`name: "no"`)))
}
